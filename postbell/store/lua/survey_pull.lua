-- What a fetch has to know before it reads a pull sink's queue.
-- Args: sink, leases (whether the sink has them), most (refs to unchain).
-- Result: `again` if it must be called once more; else `paused`, `last_batch`, `types` (the
--   backlog by event type) and `leased` (the refs of each leased batch, as JSON).

local sink = args.sink

-- A sink that workers once pushed to has refs set aside or chained. Clients see only ready ones.
for _, key in ipairs({K.SUSPECT .. sink, K.RETRYING .. sink}) do
  local aside = call('ZPOPMIN', key, args.most)
  for i = 1, #aside, 2 do make_ready(sink, aside[i]) end
  if #aside > 0 then return {again = true} end
end
local chained = call('HRANDFIELD', K.FOLLOWERS .. sink, args.most, 'WITHVALUES')
for i = 1, #chained, 2 do
  call('HDEL', K.FOLLOWERS .. sink, chained[i])
  make_ready(sink, chained[i + 1])
end
if #chained > 0 then return {again = true} end

local counts, types, leased = call('HGETALL', K.TYPES .. sink), {}, {}
for i = 1, #counts, 2 do types[counts[i]] = tonumber(counts[i + 1]) end
if args.leases then
  for i, batch in ipairs(call('ZRANGE', K.BATCH_TIMES .. sink, now + 1, '+inf', 'BYSCORE')) do
    leased[i] = call('HGET', K.BATCHES .. sink, batch)
  end
end
return {
  paused = call('HEXISTS', K.SINK .. sink, 'paused') == 1,
  last_batch = number_at(K.SINK .. sink, 'last_batch'),
  types = types,
  leased = leased,
}
