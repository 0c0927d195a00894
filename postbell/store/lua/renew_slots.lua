-- Extend the leases of open connections. One that ran out counts again: it is still open.
-- Args: slots, lease_ms.

for _, slot in ipairs(args.slots) do hold_slot(slot, args.lease_ms) end
