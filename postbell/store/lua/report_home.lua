-- Note that a worker lives, so that polls are passed to it (see shared/2-homes.lua).
-- Args: home, lease_ms (absent: it takes no such polls).
-- Result: `moved`, the sources that another worker has polled since.

call('ZREMRANGEBYSCORE', K.HOMES, '-inf', now)
if args.lease_ms then
  call('ZADD', K.HOMES, now + args.lease_ms, args.home)
  call('PEXPIRE', K.HOMES, args.lease_ms)
end
return {moved = call('SPOP', K.MOVED .. args.home, 1000)}
