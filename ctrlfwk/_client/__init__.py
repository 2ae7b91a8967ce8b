"""The wire: login, requests, watch streams, discovery and retries."""
