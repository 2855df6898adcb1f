// Preloaded into a server that would listen on every interface. It takes a free loopback port, and prints it.
const { Server } = require('node:http')

const { listen } = Server.prototype
Server.prototype.listen = function () {
  return listen.call(this, 0, '127.0.0.1', () => console.log(this.address().port))
}
