"""What a merge patch or a server-side apply does to an object."""
