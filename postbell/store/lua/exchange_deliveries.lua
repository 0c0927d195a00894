-- Record how a sink's deliveries ended, then list what it should send next.
-- Args: lease, fields, results ([ref] if delivered, else [ref, fate, Failure, score]),
--   wanted (absent: list nothing).
-- Result: `refs` in sending order, their `failures`, `next_retry`, `backlog`, `paused`,
--   `others_wait`; or `refused` if the lease was lost.

if not holds(args.lease) then return {refused = 'lease'} end
local sink = args.lease.name
local job, ready = K.SINK .. sink, K.READY .. sink
local suspect, retrying = K.SUSPECT .. sink, K.RETRYING .. sink

local any_failures = call('EXISTS', K.FAILURES .. sink) == 1
for _, result in ipairs(args.results) do
  local ref, fate, failure, score = unpack(result)
  if fate == 'expired' then
    expire(sink, ref)
  elseif withdraw(sink, ref) then
    if not fate then
      accept(sink, ref)
      if any_failures then call('HDEL', K.FAILURES .. sink, ref) end
    elseif fate == 'dead' then
      local event = parse_ref(ref)
      leave_backlog(sink, ref, event)
      bury(sink, ref, event, failure)
    else
      call('HSET', K.FAILURES .. sink, ref, failure)
      any_failures = true
      if fate == 'holding' then
        make_ready(sink, ref)
      else
        call('ZADD', fate == 'suspect' and suspect or retrying, score, ref)
      end
    end
  end
end
set_fields(job, args.fields)
write_deferred()

local is_paused = call('HEXISTS', job, 'paused') == 1
local wanted, refs, listings = not is_paused and args.wanted, {}, {}

local function add(found)
  for _, ref in ipairs(found) do refs[#refs + 1] = ref end
end

local function add_scored_below(key, score, most)
  add(call('ZRANGE', key, '-inf', score, 'BYSCORE', 'LIMIT', 0, most))
end

-- Add the refs chained behind `level`, each after the one that it follows.
local function add_followers(level, below_rank)
  while #level > 0 and #refs < 2 * wanted.most do
    local followers = call('HMGET', K.FOLLOWERS .. sink, unpack(level))
    level = {}
    for _, ref in ipairs(followers) do
      if ref and parse_ref(ref).rank < below_rank then level[#level + 1] = ref end
    end
    add(level)
  end
end

function listings.in_order()
  -- Refs set aside while the sink had a higher concurrency rejoin the line.
  restore_set_aside(sink)
  local first = call('ZRANGE', ready, 0, 0)[1]
  if not first then return end
  local below_rank = parse_ref(first).rank + wanted.most
  add_scored_below(ready, below_rank - 1, wanted.most)
  add_followers({unpack(refs)}, below_rank)
  local ranks = {}
  for _, ref in ipairs(refs) do ranks[ref] = parse_ref(ref).rank end
  table.sort(refs, function(a, b) return ranks[a] < ranks[b] end)
end

-- Probes come from both ends, so that a run of bad events cannot pass for an outage.
function listings.probes()
  if call('ZCARD', ready) > wanted.most then add(call('ZRANGE', ready, -1, -1)) end
  add(call('ZRANGE', ready, 0, wanted.most - 1))
  add_scored_below(suspect, '+inf', 1)
  add_scored_below(retrying, wanted.time, 1)
end

function listings.all()
  add_scored_below(suspect, wanted.unproven and '+inf' or wanted.proven_through, wanted.most)
  add_scored_below(retrying, wanted.time, wanted.most)
  local heads = call('ZRANGE', ready, 0, wanted.most - 1)
  add(heads)
  add_followers(heads, math.huge)
end

if wanted then
  call('HDEL', job, 'again')
  listings[wanted.listing]()
end
local failures = {}
if any_failures and #refs > 0 then
  for i, failure in ipairs(call('HMGET', K.FAILURES .. sink, unpack(refs))) do
    if failure then failures[refs[i]] = failure end
  end
end
return {
  refs = refs,
  failures = failures,
  next_retry = tonumber(call('ZRANGE', retrying, 0, 0, 'WITHSCORES')[2]),
  backlog = number_at(job, 'backlog'),
  paused = is_paused,
  others_wait = others_wait('deliver'),
}
