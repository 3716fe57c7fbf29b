"""The pure core: events, the state they fold into, and the choice of the next action. No I/O."""
