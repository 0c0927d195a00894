-- Record that a client has a batch's events. The record stays, so that a repeat is no error.
-- Args: sink, batch, ids (as text; absent: all).
-- Result: `confirmed`, how many were still owed; nothing if the batch is unknown.

local sink = args.sink
local record = call('HGET', K.BATCHES .. sink, args.batch)
if not record then return end

local chosen = {}
for _, id in ipairs(args.ids or {}) do chosen[id] = true end
local any_failures = call('EXISTS', K.FAILURES .. sink) == 1
local confirmed, left = 0, {}
for _, ref in ipairs(cjson.decode(record)) do
  if args.ids and not chosen[string.match(ref, '^%d+')] then
    append(left, ref)
  elseif withdraw(sink, ref) then
    accept(sink, ref)
    if any_failures then call('HDEL', K.FAILURES .. sink, ref) end
    confirmed = confirmed + 1
  end
end

local rest = #left > 0 and cjson.encode(left) or '[]'
call('HSET', K.BATCHES .. sink, args.batch, rest)
count(K.SINK .. sink, 'batch_bytes', #rest - #record)
if #left == 0 then call('ZADD', K.BATCH_TIMES .. sink, now, args.batch) end
return {confirmed = confirmed}
