"""What a test and its operators have sent."""
