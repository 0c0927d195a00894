-- Find out where polls are held up.
-- Args: patience_ms, lease_ms.
-- Result: `overdue` if a source has been due for longer than the patience, and nothing was woken
--   meanwhile; `unserved`: for each queue whose first wake-up is as old, and none of whose polls
--   is under way, a text that changes when one of its oldest wake-ups is taken.

local long_ago = now - args.patience_ms

local function oldest_time(key)
  return call('ZRANGE', key, '-inf', long_ago, 'BYSCORE', 'LIMIT', 0, 1, 'WITHSCORES')[2]
end

-- A leased source is due at the end of its lease.
local function is_served(queue)
  for _, name in ipairs(call('ZRANGE', K.DUE .. 'source', now, now + args.lease_ms, 'BYSCORE')) do
    if call('EXISTS', lease_key('source', name)) == 1
      and (call('HEXISTS', K.SOURCE .. name, 'slow') == 1) == (queue == 'slow') then
      return true
    end
  end
  return false
end

local unserved, recent_wakeups = {}, 0
for _, queue in ipairs({'poll', 'slow'}) do
  local waiting = K.WAITING .. queue
  local sent = oldest_time(waiting)
  if sent and not is_served(queue) then
    unserved[queue] = sent .. ':' .. call('ZCOUNT', waiting, sent, sent)
  end
  recent_wakeups = recent_wakeups + call('ZCOUNT', waiting, long_ago, '+inf')
end
return {overdue = oldest_time(K.DUE .. 'source') ~= nil and recent_wakeups == 0, unserved = unserved}
