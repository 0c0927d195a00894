-- Set those fields of a hash that still have the value that was read.
-- Args: key, changes (each a field, its expected value and its new one).
-- Result: `overtaken`, the number of fields that had another value.

local overtaken = 0
for _, change in ipairs(args.changes) do
  local field, expected, value = unpack(change)
  if call('HGET', args.key, field) == expected then
    call('HSET', args.key, field, value)
  else
    overtaken = overtaken + 1
  end
end
return {overtaken = overtaken}
