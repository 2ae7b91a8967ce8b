"""Secrets whose values are drawn, installed, published and rotated."""
