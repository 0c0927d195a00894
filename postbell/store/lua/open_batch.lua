-- Record which refs a client is handed. The oldest records make room, unless they are leased.
-- Args: sink, lease_ms (optional), last_batch (as surveyed), most_batches, most_bytes.
-- ARGV: the refs, as JSON.
-- Result: `batch`; or `refused`: "changed" (survey again) or "full".

local job, refs = K.SINK .. args.sink, ARGV[2]
local batches, times = K.BATCHES .. args.sink, K.BATCH_TIMES .. args.sink
local is_overtaken = args.lease_ms and number_at(job, 'last_batch') ~= args.last_batch
if is_overtaken or call('HEXISTS', job, 'paused') == 1 then return {refused = 'changed'} end

local excess = number_at(job, 'batch_bytes') + #refs - args.most_bytes
while excess > 0 or call('ZCARD', times) >= args.most_batches do
  local oldest, time = unpack(call('ZRANGE', times, 0, 0, 'WITHSCORES'))
  if not oldest then break end
  if args.lease_ms and tonumber(time) > now then return {refused = 'full'} end
  local size = call('HSTRLEN', batches, oldest)
  call('HDEL', batches, oldest)
  call('ZREM', times, oldest)
  count(job, 'batch_bytes', -size)
  excess = excess - size
end

-- One count for all sinks, so that no sink takes another's batch for its own.
local batch = call('HINCRBY', K.STORE, 'last_batch', 1)
call('HSET', batches, batch, refs)
call('ZADD', times, now + (args.lease_ms or 0), batch)
call('HSET', job, 'last_batch', batch)
count(job, 'batch_bytes', #refs)
return {batch = batch}
