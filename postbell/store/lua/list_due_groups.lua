-- Args: most.  Result: `groups`, the coalescing groups whose wait is over, longest first.

return {groups = call('ZRANGE', K.GROUPS_DUE, '-inf', now, 'BYSCORE', 'LIMIT', 0, args.most)}
