-- Give up a lease, record how the turn went and schedule the next.
-- Args: lease, fields, delay_ms (absent: only when woken), hold_ms (no turn sooner),
--   pause (a source waits for this room, see upkeep.lua), finished (the poll is complete).

if not holds(args.lease) then return end
local kind, name = args.lease.kind, args.lease.name
local key = job_key(kind, name)
call('DEL', lease_key(kind, name))
call('ZREM', K.DUE .. kind, name)
set_fields(key, args.fields)
if args.hold_ms > 0 then call('HSET', key, 'hold_until', now + args.hold_ms) end
if args.finished then call('HDEL', K.PROGRESS, name) end
if call('HGET', key, 'removed') then return end

if args.pause then
  call('HSET', K.PAUSED, name, cjson.encode(args.pause))
elseif args.delay_ms then
  make_due(kind, name, now + args.delay_ms)
end
if call('HGET', key, 'probe_now') then
  retry_sink_now(name)
elseif call('HGET', key, 'again') or args.delay_ms == 0 then
  wake(kind, name)
end
