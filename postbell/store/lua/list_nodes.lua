-- Result: `nodes`, those that are running.

return {nodes = running_nodes()}
