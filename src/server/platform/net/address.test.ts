import fc from 'fast-check';
import { expect, test } from 'vitest';
import { judgeAddress } from './address.js';
import { proxyFor } from './upstream-proxy.js';

// Nothing here dials.

const CLOSED = {
  allowPrivate: [],
  privateRanges: [],
  ownAddresses: ['93.184.216.7', 'fe80::7%eth0'],
  ownPorts: [8081],
};
const SPECIAL = `0.0.0.0 0.1.2.3 10.0.0.1 100.64.0.1 127.0.0.1 127.9.9.9 169.254.169.254 172.16.0.1 172.31.255.255 192.0.0.1
  192.0.2.1 192.168.1.1 198.18.0.1 203.0.113.1 224.0.0.1 240.0.0.1 255.255.255.255 93.184.216.7 :: ::1 ::7f00:1 ::ffff:10.0.0.1
  ::ffff:7f00:1 64:ff9b::a00:1 64:ff9b:1::1 100::1 2001::1 2001:db8::1 2002:a00:1:: fc00::1 fd00:ec2::254 fe80::1%eth0 fec0::1 ff02::1`;

test.each(SPECIAL.split(/\s+/))('%s is refused', (address) => expect(judgeAddress(address, 443, CLOSED)).toBeDefined());

test.each(['93.184.216.34', '172.32.0.1', '100.128.0.1', '2606:2800:220:1::1', '::ffff:93.184.216.34'])(
  '%s is public',
  (address) => {
    expect(judgeAddress(address, 8081, CLOSED)).toBeUndefined();
  },
);

test('--allow-private opens its ranges and no others', () => {
  const policy = { ...CLOSED, allowPrivate: ['10.1.0.0/16', 'fd00::/8'] };
  const refused = ['10.1.2.3', '::ffff:10.1.2.3', 'fd00::1', '10.2.0.1', 'fc00::1'].filter((address) =>
    judgeAddress(address, 443, policy),
  );
  expect(refused).toEqual(['10.2.0.1', 'fc00::1']);
});

test('--private-ranges closes addresses that look public, and --allow-private opens a part of them', () => {
  const policy = { ...CLOSED, privateRanges: ['93.184.0.0/16', '2606:2800::/32'], allowPrivate: ['93.184.1.0/24'] };
  const addresses = ['93.184.0.1', '::ffff:93.184.0.1', '2606:2800::1', '93.184.1.1', '93.185.0.1'];
  const closed = 'a private address';
  expect(addresses.map((address) => judgeAddress(address, 443, policy)?.kind)).toEqual([
    closed,
    closed,
    closed,
    undefined,
    undefined,
  ]);
});

test("nothing opens the server's own port", () => {
  const policy = { ...CLOSED, allowPrivate: ['0.0.0.0/0', '::/0'] };
  for (const address of [
    '127.0.0.1',
    '127.1.2.3',
    '0.0.0.0',
    '::',
    '::1',
    '::ffff:127.0.0.1',
    '93.184.216.7',
    'fe80::7',
  ]) {
    expect([judgeAddress(address, 8081, policy)?.never, judgeAddress(address, 8082, policy)]).toEqual([
      true,
      undefined,
    ]);
  }
});

test('an IPv4 address is judged alike when it is written as IPv6', () => {
  fc.assert(
    fc.property(
      fc.ipV4(),
      (address) =>
        void expect(judgeAddress(`::ffff:${address}`, 443, CLOSED)).toEqual(judgeAddress(address, 443, CLOSED)),
    ),
  );
});

test.each([
  ['*', 'example.com', true],
  ['example.org, .example.com', 'a.example.com', true],
  ['example.com', 'badexample.com', false],
  ['example.com:8443', 'example.com', false],
  ['10.0.0.0/8', '10.1.2.3', true],
  ['::1', '[::1]', true],
  ['', 'example.com', false],
])('NO_PROXY=%j exempts %s: %s', (NO_PROXY, host, exempt) => {
  const proxy = proxyFor({ HTTPS_PROXY: 'proxy.example.com:3128', NO_PROXY }, 'https', { host, port: 443 });
  expect(proxy?.href).toBe(exempt ? undefined : 'http://proxy.example.com:3128/');
});
