"""Admission and conversion webhooks. An operator that has neither imports nothing from here."""
