// Hardhat's node, with the chain id of the other servers. Blocks come on `evm_mine`.
module.exports = { networks: { hardhat: { chainId: 1337, mining: { auto: false } } } };
