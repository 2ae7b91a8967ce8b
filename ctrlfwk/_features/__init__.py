"""What can be declared. Each feature plugs into the engine, which knows none of them."""
