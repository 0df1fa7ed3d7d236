-- Takes plain locks.
--   KEYS: the fencing counter; then a lock per operation
--   ARGV: the deadline, the lease in ms; then an owner per operation
-- Usually granted. Otherwise the code is the key's PTTL, which is NO_TTL for a user's data.

local lease = ARGV[2]
local all_free = call('EXISTS', unpack(KEYS, 2)) == 0
local taken, last_granted = {}, nil

for i = 1, #KEYS - 1 do
  local key, owner = KEYS[i + 1], ARGV[i + 2]
  local ttl = all_free and not taken[key] and ABSENT or call('PTTL', key)
  if ttl == ABSENT then
    call('HSET', key, owner, '1')
  end
  -- A repeated acquire finds its own field. It still writes, so that WAIT covers it.
  if ttl == ABSENT or on_hash('HEXISTS', key, owner) == 1 then
    call('PEXPIRE', key, lease)
    taken[key], last_granted = true, i
  else
    report(i, ttl)
  end
end

return finish(last_granted)
