-- Retry or drop failed events, as a person decided.
-- Args: sink, refs (oldest first), retry.  Result: `resolved`, how many were still there.

local sink, events, resolved = args.sink, {}, 0
for _, ref in ipairs(args.refs) do
  if args.retry and not call('ZSCORE', K.DEAD .. sink, ref) then
    -- Not dead, so it keeps its place among its entity's events and only stops waiting.
    call('ZADD', K.RETRYING .. sink, 'XX', 0, ref)
    resolved = resolved + call('HEXISTS', K.FAILURES .. sink, ref)
  else
    events[#events + 1] = discard(sink, ref)
  end
end
if args.retry then requeue(sink, events, 'retried') end
retry_sink_now(sink)
return {resolved = resolved + #events}
