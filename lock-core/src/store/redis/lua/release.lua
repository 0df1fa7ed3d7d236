-- Releases plain and fair locks.
--   KEYS: a lock per operation; then the fencing counter, if a last token is given
--   ARGV: PUBLISH or SPUBLISH, the last token of any hand-over or '0'; then an owner and a
--         channel per operation
-- Usually released with nobody listening. Otherwise the code is the number of listeners, UNHEARD,
-- ABSENT or STRAY_FIELDS.

local publish, last_token = ARGV[1], ARGV[2]
local count = (#ARGV - 2) / 2

-- Redis deletes a hash with its last field.
local missing = {}
for i = 1, count do
  if on_hash('HDEL', KEYS[i], ARGV[2 * i + 1]) ~= 1 then missing[i] = true end
end
local any_left = call('EXISTS', unpack(KEYS, 1, count)) > 0

for i = 1, count do
  local key = KEYS[i]
  if missing[i] then
    report(i, ABSENT)
  elseif any_left and call('EXISTS', key) == 1 then
    -- Someone wrote their own fields into the lock. They must not expire with its lease.
    call('PERSIST', key)
    report(i, STRAY_FIELDS)
  else
    announce(i, publish, ARGV[2 * i + 2], '0')
  end
end

if last_token ~= '0' then
  local counter = KEYS[count + 1]
  if tonumber(last_token) > (tonumber(call('GET', counter)) or 0) then
    call('SET', counter, last_token)
  end
end

return reply
