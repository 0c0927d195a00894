-- Give up a lease, record how the turn went and schedule the next.
-- Args: lease, fields, delay_ms (absent: only when woken), hold_ms (no turn sooner),
--   pause (a source waits for this room, see upkeep.lua), finished (the poll is complete),
--   interval_ms (the delay is the rest of this interval, and may be cut to spread polls),
--   in_line (the source waits for a host's slot).

-- When a source is polled next: never after `latest`, which is one interval after this poll began.
local function plan_poll(job, latest, interval)
  -- One that was on time keeps its place, so that small delays do not add up to a crowd.
  local kept = number_at(job, 'planned') + interval
  if kept <= latest + 50 and latest - kept < math.min(interval / 10, 5000) then return kept end

  local sources = call('SCARD', K.NAMES .. 'source')
  local parts = math.min(math.ceil(sources / 4), 60)
  local width, fair_share = interval / parts, math.max(1.1 * sources / parts, 4)
  local function crowd(time)
    return call('ZCOUNT', K.DUE .. 'source', time - width, time + width) / 2
  end
  if call('ZCOUNT', K.DUE .. 'source', latest - width, latest + width / 4) < fair_share then
    return latest
  end
  -- Multiples of the golden ratio lie evenly. The emptier of two places evens out the rest.
  local function place()
    local fraction = call('HINCRBY', K.STORE, 'polls_moved', 1) * 0.6180339887 % 1
    return math.floor(latest - fraction * math.max(latest - now - width, 0))
  end
  local first, second = place(), place()
  return crowd(first) <= crowd(second) and first or second
end

if not holds(args.lease) then return end
local kind, name = args.lease.kind, args.lease.name
local key = job_key(kind, name)
call('DEL', lease_key(kind, name))
call('ZREM', K.DUE .. kind, name)
set_fields(key, args.fields)
if args.hold_ms > 0 then call('HSET', key, 'hold_until', now + args.hold_ms) end
if args.finished then call('HDEL', K.PROGRESS, name) end
local line = call('HGET', key, 'line')
if line and not args.in_line then leave_line(line, name) end
if call('HGET', key, 'removed') then return end

if args.pause then
  call('HSET', K.PAUSED, name, cjson.encode(args.pause))
elseif args.interval_ms and args.delay_ms > 0 then
  local planned = plan_poll(key, now + args.delay_ms, args.interval_ms)
  call('HSET', key, 'planned', digits(planned))
  make_due(kind, name, planned)
elseif args.delay_ms then
  make_due(kind, name, now + args.delay_ms)
end
if call('HGET', key, 'probe_now') then
  retry_sink_now(name)
elseif call('HGET', key, 'again') or args.delay_ms == 0 then
  wake(kind, name)
end
