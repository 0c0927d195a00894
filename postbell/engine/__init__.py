"""What a worker does in a turn: the rules that join connectors to the store."""
