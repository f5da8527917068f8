import { expect, test } from 'vitest';
import { parseLdd } from './libraries.js';

test("a Node's own library wins over the system's, which a later program asks for", () => {
  const output = `/opt/my node/bin/node:
\tlinux-vdso.so.1 (0x01)
\tlibstdc++.so.6 => /opt/my node/lib/libstdc++.so.6 (0x02)
\t/lib64/ld-linux-x86-64.so.2 (0x03)
/opt/addon.node:
\tlibstdc++.so.6 => /lib/libstdc++.so.6 (0x04)
\tlibm.so.6 => /lib/libm.so.6 (0x05)
`;
  expect(Object.fromEntries(parseLdd(output))).toEqual({
    'libstdc++.so.6': '/opt/my node/lib/libstdc++.so.6',
    'ld.so': '/lib64/ld-linux-x86-64.so.2',
    'libm.so.6': '/lib/libm.so.6',
  });
});
