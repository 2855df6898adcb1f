module.exports = () => globalThis.stopSharedServer()
