// Preloaded into a server that would listen on every interface: it gets a free loopback port, which is printed.
const { Server } = require("node:net");
const listen = Server.prototype.listen;
Server.prototype.listen = function () {
  return listen.call(this, 0, "127.0.0.1", () => console.log(this.address().port));
};
