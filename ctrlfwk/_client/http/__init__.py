"""HTTP/1.1 exchanges with the API server, on a pool of connections."""
