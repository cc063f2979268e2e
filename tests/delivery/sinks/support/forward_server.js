// The Fluent project's own Forward server. Its argument is JSON; it adds a line to a file for each entry.
const fs = require("fs");
const { FluentServer } = require("@fluent-org/logger");

const { port, output, key, users, certificate, privateKey } = JSON.parse(process.argv[2]);
const server = new FluentServer({
  listenOptions: { host: "127.0.0.1", port },
  security: key && { serverHostname: "server", sharedKey: key, authorize: !!users, userDict: users },
  tlsOptions: certificate && { cert: fs.readFileSync(certificate), key: fs.readFileSync(privateKey) },
});
const file = fs.openSync(output, "a");
server.on("entry", (tag, time, record) => {
  fs.writeSync(file, JSON.stringify({ tag, date: time.epoch + time.nano / 1e9, ...record }) + "\n");
});
server.listen();
