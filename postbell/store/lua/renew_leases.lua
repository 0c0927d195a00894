-- Extend the leases that are still held.
-- Args: leases, lease_ms.  Result: `renewed`, a boolean for each.

local renewed = {}
for i, lease in ipairs(args.leases) do
  renewed[i] = holds(lease)
  if renewed[i] then extend(lease) end
end
return {renewed = renewed}
