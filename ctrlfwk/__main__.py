"""Lets `python -m ctrlfwk` stand for the command."""

from ctrlfwk._cli.app import main as _main

_main()
