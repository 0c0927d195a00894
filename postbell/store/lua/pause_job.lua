-- Pause or resume a job, as a person asks.
-- Args: kind, name, paused.

local kind, name = args.kind, args.name
if args.paused then
  call('HSET', job_key(kind, name), 'paused', 1)
  -- A poll that is cut off loses nothing. Deliveries under way may end, or they would be repeated.
  if kind == 'source' then call('DEL', lease_key(kind, name)) end
  unschedule(kind, name)
elseif call('HDEL', job_key(kind, name), 'paused') == 1 then
  if kind == 'sink' then retry_sink_now(name) else wake(kind, name) end
end
