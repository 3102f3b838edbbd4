local PSNS = 2 ^ 24
local FIRST_MRC_OPCODE = 0xC0

local mrc = Proto("mrc", "OCP Multipath Reliable Connection")
mrc.prefs.dscp_trimmed = Pref.uint("DSCP of a trimmed packet", DSCP_TRIMMED)
mrc.prefs.dscp_lasthop = Pref.uint("DSCP of a packet trimmed at the last hop", DSCP_LASTHOP)

local fields = {
  ev = ProtoField.uint32("mrc.ev", "Entropy value", base.HEX),
  trimmed = ProtoField.bool("mrc.trimmed", "Trimmed"),
  missing = ProtoField.uint24("mrc.seth.missing", "Missing PSN", base.DEC),
  payload = ProtoField.bytes("mrc.payload", "Payload"),
  payload_length = ProtoField.uint16("mrc.payload_length", "Payload length", base.DEC),
  icrc = ProtoField.uint32("mrc.icrc", "iCRC", base.HEX),
  icrc_ok = ProtoField.bool("mrc.icrc_ok", "iCRC is good"),
}
for name, header in pairs(HEADERS) do
  fields[name] = ProtoField.none("mrc." .. name, header.title)
  for _, field in ipairs(header.fields) do
    local filter = "mrc." .. name .. "." .. field.name
    field.proto = ProtoField[field.type](filter, field.name, base[field.base], field.names, field.mask)
    fields[filter] = field.proto
  end
end
mrc.fields = fields

local group, severity = expert.group, expert.severity
local bad_icrc = ProtoExpert.new("mrc.bad_icrc", "Bad iCRC", group.CHECKSUM, severity.ERROR)
local malformed = ProtoExpert.new("mrc.malformed", "Too short", group.MALFORMED, severity.ERROR)
mrc.experts = {bad_icrc, malformed}

-- Wireshark gives this field to IPv6 headers too.
local ip_version = Field.new("ip.version")
local udp_ports = DissectorTable.get("udp.port")
local roce = udp_ports:get_dissector(4791)

local CRC_STEP = {}
for byte = 0, 255 do
  local crc = byte
  for _ = 1, 8 do
    crc = bit.bxor(bit.rshift(crc, 1), bit.band(crc, 1) == 1 and 0xEDB88320 or 0)
  end
  CRC_STEP[byte] = crc
end

-- The bits that may change on the way, by their offset from the IP header and from the UDP header.
local VARIANT_IPV4 = {[1] = 0xFF, [8] = 0xFF, [10] = 0xFF, [11] = 0xFF}
local VARIANT_IPV6 = {[0] = 0x0F, [1] = 0xFF, [2] = 0xFF, [3] = 0xFF, [7] = 0xFF}
local VARIANT_UDP = {[6] = 0xFF, [7] = 0xFF, [12] = 0xFF}

local function compute_icrc(datagram, udp_at, variant)
  local band, bor, bxor, rshift = bit.band, bit.bor, bit.bxor, bit.rshift
  local crc = -1
  for at = -8, #datagram - 1 do
    local byte = at < 0 and 0xFF or datagram:byte(at + 1)
    byte = bor(byte, variant[at] or VARIANT_UDP[at - udp_at] or 0)
    crc = bxor(rshift(crc, 8), CRC_STEP[band(bxor(crc, byte), 0xFF)])
  end
  return bit.bswap(bit.bnot(crc))
end

-- Lengths come from the inner IP header, because a NACK carries its trigger's UDP length.
local function read_envelope(tvb, pinfo)
  local versions = {ip_version()}
  local outer, inner = versions[1], versions[#versions]
  local frame, ip = inner.source, inner.offset
  local ipv4 = inner.value == 4
  local dscp = frame(outer.offset, 2):bitfield(outer.value == 4 and 8 or 4, 6)
  return {
    frame = frame,
    ip = ip,
    bth = tvb:offset(),
    stop = ipv4 and ip + frame(ip + 2, 2):uint() or ip + 40 + frame(ip + 4, 2):uint(),
    variant = ipv4 and VARIANT_IPV4 or VARIANT_IPV6,
    ev = (ipv4 and 0 or frame(ip + 2, 2):uint() * 65536) + pinfo.src_port,
    trimmed = dscp == mrc.prefs.dscp_trimmed or dscp == mrc.prefs.dscp_lasthop,
  }
end

-- Returns the header's values: for a field of 64 bits, its bytes.
local function add_header(tree, name, bytes)
  local values = {tree = tree:add(fields[name], bytes)}
  for _, field in ipairs(HEADERS[name].fields) do
    local range = bytes(field.at, field.size)
    values.tree:add(field.proto, range)
    if field.size == 8 then
      values[field.name] = range
    elseif field.mask then
      values[field.name] = bit.rshift(bit.band(range:uint(), field.mask), field.shift)
    else
      values[field.name] = field.type == "int16" and range:int() or range:uint()
    end
  end
  return values
end

-- A PSN beyond cack_psn is missing if the bitmap shows a later one.
local function add_missing(seth)
  local missing, clear = {}, {}
  for n = math.max(0, 1 - seth.sack_offset), 63 do
    if seth.sack_bitmap:bitfield(63 - n, 1) == 0 then
      clear[#clear + 1] = math.floor((seth.cack_psn + seth.sack_offset + n) % PSNS)
    else
      for _, psn in ipairs(clear) do
        missing[#missing + 1] = psn
        seth.tree:add(fields.missing, seth.sack_bitmap, psn):set_generated()
      end
      clear = {}
    end
  end
  return #missing > 0 and " missing=" .. table.concat(missing, ",") or ""
end

local function add_icrc(tree, envelope)
  local frame, ip, at = envelope.frame, envelope.ip, envelope.stop - ICRC_BYTES
  local udp_at = envelope.bth - UDP_BYTES - ip
  local right = compute_icrc(frame:raw(ip, at - ip), udp_at, envelope.variant)
  local range = frame(at, ICRC_BYTES)
  local item, good = tree:add(fields.icrc, range), range:int() == right
  tree:add(fields.icrc_ok, range, good):set_generated()
  if not good then
    item:add_proto_expert_info(bad_icrc, "Bad iCRC: should be 0x" .. bit.tohex(right))
  end
  return good and "" or " [bad iCRC]"
end

local function summarise(packet)
  local bth = packet.bth
  local name = OPCODES[bth.opcode] or string.format("opcode=0x%02x", bth.opcode)
  local text = string.format("%s qp=0x%x", name, bth.dqp)
  if packet.seth then
    return text .. " cack=" .. packet.seth.cack_psn .. add_missing(packet.seth)
  end
  local psn = packet.neth and packet.neth.nack_psn or bth.psn
  return text .. " psn=" .. psn .. (packet.meth and bth.rtx == 1 and " resent" or "")
end

function mrc.dissector(tvb, pinfo, root)
  if tvb:len() < HEADERS.bth.size or not ip_version() then
    return 0
  end
  local envelope = read_envelope(tvb, pinfo)
  local frame, at = envelope.frame, envelope.bth + HEADERS.bth.size
  local tree = root:add(mrc, tvb())
  local packet = {bth = add_header(tree, "bth", tvb(0, HEADERS.bth.size))}
  local bth = packet.bth
  local payload_stop = envelope.trimmed and envelope.stop or envelope.stop - ICRC_BYTES - bth.pad
  for _, name in ipairs(AFTER_BTH[bth.opcode] or {}) do
    if name ~= "tseth" or bth.ts == 1 then
      local size = HEADERS[name].size
      if at + size <= math.min(payload_stop, frame:len()) then
        packet[name] = add_header(tree, name, frame(at, size))
      end
      at = at + size
    end
  end
  tree:add(fields.ev, envelope.ev):set_generated()
  tree:add(fields.trimmed, envelope.trimmed):set_generated()

  local info = summarise(packet) .. string.format(" ev=0x%x", envelope.ev)
  if envelope.trimmed then
    info = info .. " [trimmed]"
  elseif at > payload_stop or envelope.stop > frame:reported_len() then
    tree:add_proto_expert_info(malformed)
    info = info .. " [malformed]"
  else
    tree:add(fields.payload_length, payload_stop - at):set_generated()
    -- Beyond the capture's snapshot length there is nothing to check.
    if envelope.stop <= frame:len() then
      if payload_stop > at then
        tree:add(fields.payload, frame(at, payload_stop - at))
      end
      info = info .. add_icrc(tree, envelope)
    end
  end
  -- Plain RoCEv2 shares a port and the iCRC, and has a dissector of its own.
  if bth.opcode < FIRST_MRC_OPCODE and roce then
    return roce:call(tvb, pinfo, root)
  end
  pinfo.cols.protocol, pinfo.cols.info = "MRC", info
  return tvb:len()
end

for _, port in ipairs(UDP_PORTS) do
  udp_ports:add(port, mrc)
end
