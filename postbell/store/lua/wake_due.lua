-- Send a wake-up to each job that is due. Several callers never get the same job.
-- Args: most (per kind).  Result: `more`, if the limit was reached.

local more = false
for _, kind in ipairs({'sink', 'source'}) do
  local names = call('ZRANGE', K.DUE .. kind, '-inf', now, 'BYSCORE', 'LIMIT', 0, args.most)
  more = more or #names == args.most
  for _, name in ipairs(names) do
    local lease_left = call('PTTL', lease_key(kind, name))
    if lease_left >= 0 then
      call('ZADD', K.DUE .. kind, now + lease_left + 1, name)
    else
      call('ZREM', K.DUE .. kind, name)
      wake(kind, name)
    end
  end
end
return {more = more}
