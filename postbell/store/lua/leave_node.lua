-- Let a node's presence run out now. Its config stays in force until another node starts.
-- Args: node.

call('ZADD', K.NODE_EXPIRY, 'XX', now - 1000, args.node)
