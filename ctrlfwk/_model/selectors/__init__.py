"""Which objects are meant, by label, annotation or field."""
