"""What a plan starts from: a file, live objects, and open lifespans."""
