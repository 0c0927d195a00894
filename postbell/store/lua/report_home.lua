-- Note that a worker lives, so that polls are passed to it (see begin_turn.lua).
-- Args: home, lease_ms (absent: it takes no such polls).
-- Result: `moved`, the sources that another worker has polled since.

if args.lease_ms then call('SET', lease_key('home', args.home), 1, 'PX', args.lease_ms) end
return {moved = call('SPOP', K.WAITING .. 'moved:' .. args.home, 1000)}
