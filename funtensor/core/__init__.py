"""Arrays, their types, primitives, traces and the IR: what every other package builds on."""
