"""How `make e2e` chooses its cluster."""

from tests.e2e.__main__ import find_engine, main


def test_it_takes_the_first_engine_that_answers_and_says_when_it_can_make_no_cluster(tmp_path, monkeypatch):
    def install(name, status):
        (tmp_path / name).write_text(f"#!/bin/sh\nexit {status}\n")
        (tmp_path / name).chmod(0o755)

    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("KIND_EXPERIMENTAL_PROVIDER", raising=False)
    install("docker", 1)
    refusal = main([])
    assert "start Docker or Podman" in refusal and "For the suite's own node, it needs" in refusal
    install("podman", 0)
    assert find_engine() == "podman"
