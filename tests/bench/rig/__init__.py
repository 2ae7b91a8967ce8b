"""What every scenario runs on: a cluster, its objects, and a contender that is measured from outside."""
