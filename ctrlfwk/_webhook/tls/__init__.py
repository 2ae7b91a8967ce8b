"""The certificate that the server shows, and the authority that the API server is told to trust."""
