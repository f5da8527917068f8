// Runs on Bun. It joins each connection to one address with a new one to another, as the guest does for ports and egress.

import { type Address, Connection, join } from '../../src/guest/connection.js';

const [from, to]: Address[] = JSON.parse(process.argv[2]);
const listener = Connection.listen(from, (client) => {
  client.pause();
  Connection.dial(to).then(
    (far) => join(client, far),
    () => client.destroy(),
  );
});
console.log(Object(listener).port ?? 'listening');
