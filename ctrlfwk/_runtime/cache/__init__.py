"""What is known of the cluster: watches, informers and their stores."""
