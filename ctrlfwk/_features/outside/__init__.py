"""Things outside the cluster, which an author's provider reads, creates, updates and deletes."""
