-- Renew a watcher's lease, or with `leaving` give it up.
-- Args: watcher, lease_ms, offer (what it can watch; absent in a renewal), leaving.
-- Result: `watchers`, those that hold a lease; it lacks the caller if that must give its offer.

if args.offer then call('HSET', K.WATCHERS, args.watcher, args.offer) end
if call('HEXISTS', K.WATCHERS, args.watcher) == 1 then
  call('ZADD', K.WATCHER_LEASES, args.leaving and 0 or now + args.lease_ms, args.watcher)
end
local gone = call('ZRANGE', K.WATCHER_LEASES, '-inf', now, 'BYSCORE')
call_many('ZREM', K.WATCHER_LEASES, gone)
call_many('HDEL', K.WATCHERS, gone)
return {watchers = call('ZRANGE', K.WATCHER_LEASES, 0, -1)}
