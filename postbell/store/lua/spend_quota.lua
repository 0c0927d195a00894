-- Spend from an allowance of `limit` units in any `period_ms`, or say when that will be possible.
-- Each member of the zset is one spending: the running total before and after it.
-- Args: name, cost, limit, period_ms.  Result: `wait_ms`, if nothing was spent.

local key = K.QUOTA .. args.name
local function totals(member)
  local before, after = string.match(member or '0:0', '(%d+):(%d+)')
  return tonumber(before), tonumber(after)
end

call('ZREMRANGEBYSCORE', key, '-inf', now - args.period_ms)
local first = totals(call('ZRANGE', key, 0, 0)[1])
local newest = call('ZRANGE', key, -1, -1, 'WITHSCORES')
local _, last = totals(newest[1])
local excess = last - first + math.min(args.cost, args.limit) - args.limit
if excess > 0 then
  local spent = call('ZRANGE', key, 0, excess - 1, 'WITHSCORES')
  for i = 1, #spent, 2 do
    local _, after = totals(spent[i])
    if after - first >= excess then return {wait_ms = spent[i + 1] + args.period_ms - now} end
  end
end
-- Padded, because members of one millisecond are sorted as text.
local member = string.format('%015d:%d', last, last + args.cost)
-- The totals must stay in order, even if the clock is set back.
call('ZADD', key, math.max(now, tonumber(newest[2] or 0)), member)
call('PEXPIRE', key, args.period_ms)
