// One WebSocket session with the admin port of a new development chain: requests (>>), then replies and notices (<<).
>> {"jsonrpc":"2.0","id":1,"method":"web3_clientVersion","params":[]}
<< {"jsonrpc":"2.0","id":1,"result":"txpoold/v0.2.0"}
>> {"jsonrpc":"2.0","id":2,"method":"eth_chainId","params":[]}
<< {"jsonrpc":"2.0","id":2,"result":"0x539"}
>> {"jsonrpc":"2.0","id":3,"method":"net_version","params":[]}
<< {"jsonrpc":"2.0","id":3,"result":"1337"}
>> {"jsonrpc":"2.0","id":4,"method":"net_listening","params":[]}
<< {"jsonrpc":"2.0","id":4,"result":true}
>> {"jsonrpc":"2.0","id":5,"method":"eth_syncing","params":[]}
<< {"jsonrpc":"2.0","id":5,"result":false}
>> {"jsonrpc":"2.0","id":6,"method":"eth_accounts","params":[]}
<< {"jsonrpc":"2.0","id":6,"result":[]}
>> {"jsonrpc":"2.0","id":7,"method":"eth_gasPrice","params":[]}
<< {"jsonrpc":"2.0","id":7,"result":"0x77359400"}
>> {"jsonrpc":"2.0","id":8,"method":"eth_maxPriorityFeePerGas","params":[]}
<< {"jsonrpc":"2.0","id":8,"result":"0x3b9aca00"}
>> {"jsonrpc":"2.0","id":9,"method":"eth_blobBaseFee","params":[]}
<< {"jsonrpc":"2.0","id":9,"result":"0x1"}
>> {"jsonrpc":"2.0","id":10,"method":"eth_estimateGas","params":[{"from":"0xf39fd6e51aad88f6f4ce6ab8827279cfffb92266","to":"0x70997970c51812dc3a010c7d01b50e0d17dc79c8","value":"0x1"}]}
<< {"jsonrpc":"2.0","id":10,"result":"0x5208"}

// Filters, to be polled later.
>> {"jsonrpc":"2.0","id":11,"method":"eth_newPendingTransactionFilter","params":[]}
<< {"jsonrpc":"2.0","id":11,"result":"0xe6099b45ec0342bcbd9aa3892715ef50"}
>> {"jsonrpc":"2.0","id":12,"method":"eth_newBlockFilter","params":[]}
<< {"jsonrpc":"2.0","id":12,"result":"0x9b26b32971e2bfef5ca4afffb881717a"}
>> {"jsonrpc":"2.0","id":13,"method":"eth_newFilter","params":[{"address":"0x70997970c51812dc3a010c7d01b50e0d17dc79c8"}]}
<< {"jsonrpc":"2.0","id":13,"result":"0xb59b945769d3f5360e8888b834216e01"}

// A send, and one behind a gap.
>> {"jsonrpc":"2.0","id":14,"method":"eth_subscribe","params":["newPendingTransactions",true]}
<< {"jsonrpc":"2.0","id":14,"result":"0x9a841ed7edc143f5a11264b6ca3b673d"}
>> {"jsonrpc":"2.0","id":15,"method":"eth_sendRawTransaction","params":["0x02f86d82053980843b9aca008502540be4008252089470997970c51812dc3a010c7d01b50e0d17dc79c80180c001a019a170755ba7e5d7036b74b9440ddf0860d041f50fd50ee0530427b86bc37099a0341a8f60a6ec7d1e82a29472513feda47294788b8ff6c8eb39df034a234b1fac"]}
<< {"jsonrpc":"2.0","id":15,"result":"0x3500ce715fd5a4e02d7507cbace29ed0d435606de0ac01b2842e53926cd23c70"}
<< {"jsonrpc":"2.0","method":"eth_subscription","params":{"subscription":"0x9a841ed7edc143f5a11264b6ca3b673d","result":{"blockHash":null,"blockNumber":null,"blockTimestamp":null,"from":"0xf39fd6e51aad88f6f4ce6ab8827279cfffb92266","gas":"0x5208","gasPrice":"0x2540be400","maxFeePerGas":"0x2540be400","maxPriorityFeePerGas":"0x3b9aca00","hash":"0x3500ce715fd5a4e02d7507cbace29ed0d435606de0ac01b2842e53926cd23c70","input":"0x","nonce":"0x0","to":"0x70997970c51812dc3a010c7d01b50e0d17dc79c8","transactionIndex":null,"value":"0x1","type":"0x2","accessList":[],"chainId":"0x539","v":"0x1","r":"0x19a170755ba7e5d7036b74b9440ddf0860d041f50fd50ee0530427b86bc37099","s":"0x341a8f60a6ec7d1e82a29472513feda47294788b8ff6c8eb39df034a234b1fac","yParity":"0x1"}}}
>> {"jsonrpc":"2.0","id":16,"method":"eth_unsubscribe","params":["0x9a841ed7edc143f5a11264b6ca3b673d"]}
<< {"jsonrpc":"2.0","id":16,"result":true}
>> {"jsonrpc":"2.0","id":17,"method":"eth_sendRawTransaction","params":["0x02f86d82053902843b9aca008502540be4008252089470997970c51812dc3a010c7d01b50e0d17dc79c80180c080a0915e97c5a04499657bad40a5ccc4941d367058a76fbf9ae3edda75e202ba3a66a03a9a08fa129ef610a24c52517259dcf464d4a1d2ec5e019ddbaed7984d90370a"]}
<< {"jsonrpc":"2.0","id":17,"result":"0xb0f709e16deb0f88fb17f7eba28bcbc9eb37ef7413dfc67dc1d79c67d2c8be47"}
>> {"jsonrpc":"2.0","id":18,"method":"txpool_status","params":[]}
<< {"jsonrpc":"2.0","id":18,"result":{"pending":"0x1","queued":"0x1"}}
>> {"jsonrpc":"2.0","id":19,"method":"txpool_content","params":[]}
<< {"jsonrpc":"2.0","id":19,"result":{"pending":{"0xf39Fd6e51aad88F6F4ce6aB8827279cffFb92266":{"0":{"blockHash":null,"blockNumber":null,"blockTimestamp":null,"from":"0xf39fd6e51aad88f6f4ce6ab8827279cfffb92266","gas":"0x5208","gasPrice":"0x2540be400","maxFeePerGas":"0x2540be400","maxPriorityFeePerGas":"0x3b9aca00","hash":"0x3500ce715fd5a4e02d7507cbace29ed0d435606de0ac01b2842e53926cd23c70","input":"0x","nonce":"0x0","to":"0x70997970c51812dc3a010c7d01b50e0d17dc79c8","transactionIndex":null,"value":"0x1","type":"0x2","accessList":[],"chainId":"0x539","v":"0x1","r":"0x19a170755ba7e5d7036b74b9440ddf0860d041f50fd50ee0530427b86bc37099","s":"0x341a8f60a6ec7d1e82a29472513feda47294788b8ff6c8eb39df034a234b1fac","yParity":"0x1"}}},"queued":{"0xf39Fd6e51aad88F6F4ce6aB8827279cffFb92266":{"2":{"blockHash":null,"blockNumber":null,"blockTimestamp":null,"from":"0xf39fd6e51aad88f6f4ce6ab8827279cfffb92266","gas":"0x5208","gasPrice":"0x2540be400","maxFeePerGas":"0x2540be400","maxPriorityFeePerGas":"0x3b9aca00","hash":"0xb0f709e16deb0f88fb17f7eba28bcbc9eb37ef7413dfc67dc1d79c67d2c8be47","input":"0x","nonce":"0x2","to":"0x70997970c51812dc3a010c7d01b50e0d17dc79c8","transactionIndex":null,"value":"0x1","type":"0x2","accessList":[],"chainId":"0x539","v":"0x0","r":"0x915e97c5a04499657bad40a5ccc4941d367058a76fbf9ae3edda75e202ba3a66","s":"0x3a9a08fa129ef610a24c52517259dcf464d4a1d2ec5e019ddbaed7984d90370a","yParity":"0x0"}}}}}
>> {"jsonrpc":"2.0","id":20,"method":"txpool_inspect","params":[]}
<< {"jsonrpc":"2.0","id":20,"result":{"pending":{"0xf39Fd6e51aad88F6F4ce6aB8827279cffFb92266":{"0":"0x70997970C51812dc3A010C7d01b50e0d17dc79C8: 1 wei + 21000 gas × 10000000000 wei"}},"queued":{"0xf39Fd6e51aad88F6F4ce6aB8827279cffFb92266":{"2":"0x70997970C51812dc3A010C7d01b50e0d17dc79C8: 1 wei + 21000 gas × 10000000000 wei"}}}}
>> {"jsonrpc":"2.0","id":21,"method":"txpool_health","params":[]}
<< {"jsonrpc":"2.0","id":21,"result":{"ready":true,"cause":null,"chainId":"0x539","fork":"Osaka","blockNumber":"0x0","baseFee":"0x342770c0","catchingUp":null,"pending":"0x1","queued":"0x1","senders":"0x1","bytes":"0xe0","upstreams":[]}}
>> {"jsonrpc":"2.0","id":22,"method":"txpool_contentFrom","params":["0xf39fd6e51aad88f6f4ce6ab8827279cfffb92266"]}
<< {"jsonrpc":"2.0","id":22,"result":{"pending":{"0":{"blockHash":null,"blockNumber":null,"blockTimestamp":null,"from":"0xf39fd6e51aad88f6f4ce6ab8827279cfffb92266","gas":"0x5208","gasPrice":"0x2540be400","maxFeePerGas":"0x2540be400","maxPriorityFeePerGas":"0x3b9aca00","hash":"0x3500ce715fd5a4e02d7507cbace29ed0d435606de0ac01b2842e53926cd23c70","input":"0x","nonce":"0x0","to":"0x70997970c51812dc3a010c7d01b50e0d17dc79c8","transactionIndex":null,"value":"0x1","type":"0x2","accessList":[],"chainId":"0x539","v":"0x1","r":"0x19a170755ba7e5d7036b74b9440ddf0860d041f50fd50ee0530427b86bc37099","s":"0x341a8f60a6ec7d1e82a29472513feda47294788b8ff6c8eb39df034a234b1fac","yParity":"0x1"}},"queued":{"2":{"blockHash":null,"blockNumber":null,"blockTimestamp":null,"from":"0xf39fd6e51aad88f6f4ce6ab8827279cfffb92266","gas":"0x5208","gasPrice":"0x2540be400","maxFeePerGas":"0x2540be400","maxPriorityFeePerGas":"0x3b9aca00","hash":"0xb0f709e16deb0f88fb17f7eba28bcbc9eb37ef7413dfc67dc1d79c67d2c8be47","input":"0x","nonce":"0x2","to":"0x70997970c51812dc3a010c7d01b50e0d17dc79c8","transactionIndex":null,"value":"0x1","type":"0x2","accessList":[],"chainId":"0x539","v":"0x0","r":"0x915e97c5a04499657bad40a5ccc4941d367058a76fbf9ae3edda75e202ba3a66","s":"0x3a9a08fa129ef610a24c52517259dcf464d4a1d2ec5e019ddbaed7984d90370a","yParity":"0x0"}}}}
>> {"jsonrpc":"2.0","id":23,"method":"eth_getTransactionCount","params":["0xf39fd6e51aad88f6f4ce6ab8827279cfffb92266","pending"]}
<< {"jsonrpc":"2.0","id":23,"result":"0x1"}
>> {"jsonrpc":"2.0","id":24,"method":"eth_getTransactionByHash","params":["0x3500ce715fd5a4e02d7507cbace29ed0d435606de0ac01b2842e53926cd23c70"]}
<< {"jsonrpc":"2.0","id":24,"result":{"blockHash":null,"blockNumber":null,"blockTimestamp":null,"from":"0xf39fd6e51aad88f6f4ce6ab8827279cfffb92266","gas":"0x5208","gasPrice":"0x2540be400","maxFeePerGas":"0x2540be400","maxPriorityFeePerGas":"0x3b9aca00","hash":"0x3500ce715fd5a4e02d7507cbace29ed0d435606de0ac01b2842e53926cd23c70","input":"0x","nonce":"0x0","to":"0x70997970c51812dc3a010c7d01b50e0d17dc79c8","transactionIndex":null,"value":"0x1","type":"0x2","accessList":[],"chainId":"0x539","v":"0x1","r":"0x19a170755ba7e5d7036b74b9440ddf0860d041f50fd50ee0530427b86bc37099","s":"0x341a8f60a6ec7d1e82a29472513feda47294788b8ff6c8eb39df034a234b1fac","yParity":"0x1"}}
>> {"jsonrpc":"2.0","id":25,"method":"eth_getRawTransactionByHash","params":["0x3500ce715fd5a4e02d7507cbace29ed0d435606de0ac01b2842e53926cd23c70"]}
<< {"jsonrpc":"2.0","id":25,"result":"0x02f86d82053980843b9aca008502540be4008252089470997970c51812dc3a010c7d01b50e0d17dc79c80180c001a019a170755ba7e5d7036b74b9440ddf0860d041f50fd50ee0530427b86bc37099a0341a8f60a6ec7d1e82a29472513feda47294788b8ff6c8eb39df034a234b1fac"}
>> {"jsonrpc":"2.0","id":26,"method":"eth_getTransactionBySenderAndNonce","params":["0xf39fd6e51aad88f6f4ce6ab8827279cfffb92266","0x2"]}
<< {"jsonrpc":"2.0","id":26,"result":{"blockHash":null,"blockNumber":null,"blockTimestamp":null,"from":"0xf39fd6e51aad88f6f4ce6ab8827279cfffb92266","gas":"0x5208","gasPrice":"0x2540be400","maxFeePerGas":"0x2540be400","maxPriorityFeePerGas":"0x3b9aca00","hash":"0xb0f709e16deb0f88fb17f7eba28bcbc9eb37ef7413dfc67dc1d79c67d2c8be47","input":"0x","nonce":"0x2","to":"0x70997970c51812dc3a010c7d01b50e0d17dc79c8","transactionIndex":null,"value":"0x1","type":"0x2","accessList":[],"chainId":"0x539","v":"0x0","r":"0x915e97c5a04499657bad40a5ccc4941d367058a76fbf9ae3edda75e202ba3a66","s":"0x3a9a08fa129ef610a24c52517259dcf464d4a1d2ec5e019ddbaed7984d90370a","yParity":"0x0"}}
>> {"jsonrpc":"2.0","id":27,"method":"txpool_transactionStatus","params":["0xb0f709e16deb0f88fb17f7eba28bcbc9eb37ef7413dfc67dc1d79c67d2c8be47"]}
<< {"jsonrpc":"2.0","id":27,"result":{"hash":"0xb0f709e16deb0f88fb17f7eba28bcbc9eb37ef7413dfc67dc1d79c67d2c8be47","from":"0xf39fd6e51aad88f6f4ce6ab8827279cfffb92266","nonce":"0x2","state":"queued","reason":"nonce-gap","receivedAt":"0x6b38c9a0","to":"0x70997970c51812dc3a010c7d01b50e0d17dc79c8","final":false,"confirmations":"0x0","missingNonce":"0x1","deliveries":[]}}
>> {"jsonrpc":"2.0","id":28,"method":"txpool_accountStatus","params":["0xf39fd6e51aad88f6f4ce6ab8827279cfffb92266"]}
<< {"jsonrpc":"2.0","id":28,"result":{"address":"0xf39fd6e51aad88f6f4ce6ab8827279cfffb92266","local":true,"delegated":false,"nonce":"0x0","pendingNonce":"0x1","pending":"0x1","queued":"0x1","gaps":[{"from":"0x1","to":"0x1"}],"balance":"0x21e19e0c9bab2400000","pooledCost":"0x17dfcdece4002","baseFee":"0x342770c0","blocker":{"reason":"nonce-gap","nonce":"0x1","message":"nonce 1 is missing: send a transaction with it"},"obstacles":[{"reason":"nonce-gap","nonce":"0x1","message":"nonce 1 is missing: send a transaction with it"}],"replacement":null,"suggested":{"nonce":"0x1","maxFeePerGas":"0xa3e9ab80","maxPriorityFeePerGas":"0x3b9aca00"}}}
>> {"jsonrpc":"2.0","id":29,"method":"txpool_best","params":[{"limit":10}]}
<< {"jsonrpc":"2.0","id":29,"result":[{"blockHash":null,"blockNumber":null,"blockTimestamp":null,"from":"0xf39fd6e51aad88f6f4ce6ab8827279cfffb92266","gas":"0x5208","gasPrice":"0x2540be400","maxFeePerGas":"0x2540be400","maxPriorityFeePerGas":"0x3b9aca00","hash":"0x3500ce715fd5a4e02d7507cbace29ed0d435606de0ac01b2842e53926cd23c70","input":"0x","nonce":"0x0","to":"0x70997970c51812dc3a010c7d01b50e0d17dc79c8","transactionIndex":null,"value":"0x1","type":"0x2","accessList":[],"chainId":"0x539","v":"0x1","r":"0x19a170755ba7e5d7036b74b9440ddf0860d041f50fd50ee0530427b86bc37099","s":"0x341a8f60a6ec7d1e82a29472513feda47294788b8ff6c8eb39df034a234b1fac","yParity":"0x1"}]}

// Pages.
>> {"jsonrpc":"2.0","id":30,"method":"txpool_query","params":[{"limit":1,"hashesOnly":true}]}
<< {"jsonrpc":"2.0","id":30,"result":{"transactions":["0x3500ce715fd5a4e02d7507cbace29ed0d435606de0ac01b2842e53926cd23c70"],"next":"0xf39fd6e51aad88f6f4ce6ab8827279cfffb922660000000000000000"}}
>> {"jsonrpc":"2.0","id":31,"method":"txpool_query","params":[{"limit":1,"cursor":"0xf39fd6e51aad88f6f4ce6ab8827279cfffb922660000000000000000"}]}
<< {"jsonrpc":"2.0","id":31,"result":{"transactions":[{"blockHash":null,"blockNumber":null,"blockTimestamp":null,"from":"0xf39fd6e51aad88f6f4ce6ab8827279cfffb92266","gas":"0x5208","gasPrice":"0x2540be400","maxFeePerGas":"0x2540be400","maxPriorityFeePerGas":"0x3b9aca00","hash":"0xb0f709e16deb0f88fb17f7eba28bcbc9eb37ef7413dfc67dc1d79c67d2c8be47","input":"0x","nonce":"0x2","to":"0x70997970c51812dc3a010c7d01b50e0d17dc79c8","transactionIndex":null,"value":"0x1","type":"0x2","accessList":[],"chainId":"0x539","v":"0x0","r":"0x915e97c5a04499657bad40a5ccc4941d367058a76fbf9ae3edda75e202ba3a66","s":"0x3a9a08fa129ef610a24c52517259dcf464d4a1d2ec5e019ddbaed7984d90370a","yParity":"0x0"}],"next":null}}

// A replacement that is too cheap, and one that is not. It is not mined in time.
>> {"jsonrpc":"2.0","id":32,"method":"eth_sendRawTransaction","params":["0x02f86d82053980843e95ba80850271d949008252089470997970c51812dc3a010c7d01b50e0d17dc79c80180c001a04cc02caaa52c5c4b78ef9de362f5103c9ecd54050f53e23629045cd1112664f4a07e79be5085e36aa214e5ebb9f6ec426c6aae6713d2bde37325fbe97231f8d177"]}
<< {"jsonrpc":"2.0","id":32,"error":{"code":-32000,"message":"replacement transaction underpriced","data":{"reason":"replacement-underpriced","hash":"0x03f2cdede295b878b130761ede97e9875a6e14daf342725941e18e649fde9e97","minFeeCap":"0x28fa6ae00","minTip":"0x4190ab00"}}}
>> {"jsonrpc":"2.0","id":33,"method":"eth_sendRawTransactionSync","params":["0x02f86d82053980844190ab0085028fa6ae008252089470997970c51812dc3a010c7d01b50e0d17dc79c80180c080a0fc5e8d23e4344c19322ee3b787e9c6e1bf24c223785df146ff9f9790d7564539a0485cdf26f87a3b96f0a083bf1f5b9305ee29bdae6ea8adc4c0aeaa0db8223d8c",1]}
<< {"jsonrpc":"2.0","id":33,"error":{"code":4,"message":"The transaction was added to the transaction pool but wasn't processed in 1ms","data":"0xbe75a33d937da09ef1e08fb23f09a97b9eb430a45b8c482446f1d88ee07e7615"}}
>> {"jsonrpc":"2.0","id":34,"method":"txpool_transactionStatus","params":["0x3500ce715fd5a4e02d7507cbace29ed0d435606de0ac01b2842e53926cd23c70"]}
<< {"jsonrpc":"2.0","id":34,"result":{"hash":"0x3500ce715fd5a4e02d7507cbace29ed0d435606de0ac01b2842e53926cd23c70","from":"0xf39fd6e51aad88f6f4ce6ab8827279cfffb92266","nonce":"0x0","state":"replaced","replacedBy":"0xbe75a33d937da09ef1e08fb23f09a97b9eb430a45b8c482446f1d88ee07e7615","receivedAt":"0x6b38c9a0","to":"0x70997970c51812dc3a010c7d01b50e0d17dc79c8","final":false,"confirmations":"0x0","deliveries":[]}}

// A block.
>> {"jsonrpc":"2.0","id":35,"method":"txpool_subscribe","params":["events",{"states":["mined"]}]}
<< {"jsonrpc":"2.0","id":35,"result":"0x83b00f292811c49cdeaa47415beee014"}
>> {"jsonrpc":"2.0","id":36,"method":"evm_mine","params":[]}
<< {"jsonrpc":"2.0","id":36,"result":"0x0"}
<< {"jsonrpc":"2.0","method":"txpool_subscription","params":{"subscription":"0x83b00f292811c49cdeaa47415beee014","result":{"hash":"0xbe75a33d937da09ef1e08fb23f09a97b9eb430a45b8c482446f1d88ee07e7615","from":"0xf39fd6e51aad88f6f4ce6ab8827279cfffb92266","nonce":"0x0","state":"mined","blockNumber":"0x1","receivedAt":"0x6b38c9a0","minedAt":"0x6b38c9a1","success":true,"id":"0x5d1c0f7be2a94c3881f06a4b9d27e513","cursor":"0x78d5a16b06bd3bd60000000000000004"}}}
>> {"jsonrpc":"2.0","id":37,"method":"txpool_unsubscribe","params":["0x83b00f292811c49cdeaa47415beee014"]}
<< {"jsonrpc":"2.0","id":37,"result":true}
>> {"jsonrpc":"2.0","id":38,"method":"eth_blockNumber","params":[]}
<< {"jsonrpc":"2.0","id":38,"result":"0x1"}
>> {"jsonrpc":"2.0","id":39,"method":"eth_getFilterChanges","params":["0xe6099b45ec0342bcbd9aa3892715ef50"]}
<< {"jsonrpc":"2.0","id":39,"result":["0x3500ce715fd5a4e02d7507cbace29ed0d435606de0ac01b2842e53926cd23c70","0xbe75a33d937da09ef1e08fb23f09a97b9eb430a45b8c482446f1d88ee07e7615"]}
>> {"jsonrpc":"2.0","id":40,"method":"eth_getTransactionReceipt","params":["0xbe75a33d937da09ef1e08fb23f09a97b9eb430a45b8c482446f1d88ee07e7615"]}
<< {"jsonrpc":"2.0","id":40,"result":{"type":"0x2","status":"0x1","cumulativeGasUsed":"0x5208","logs":[],"logsBloom":"0x00000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000","transactionHash":"0xbe75a33d937da09ef1e08fb23f09a97b9eb430a45b8c482446f1d88ee07e7615","transactionIndex":"0x0","blockHash":"0xaf42eb9908ba7842962180ae5e37db975595a4d7c550b55c22b30bec45955f22","blockNumber":"0x1","gasUsed":"0x5208","effectiveGasPrice":"0x75b81bc0","from":"0xf39fd6e51aad88f6f4ce6ab8827279cfffb92266","to":"0x70997970c51812dc3a010c7d01b50e0d17dc79c8","contractAddress":null}}
>> {"jsonrpc":"2.0","id":41,"method":"eth_getFilterChanges","params":["0x9b26b32971e2bfef5ca4afffb881717a"]}
<< {"jsonrpc":"2.0","id":41,"result":["0xaf42eb9908ba7842962180ae5e37db975595a4d7c550b55c22b30bec45955f22"]}
>> {"jsonrpc":"2.0","id":42,"method":"eth_getFilterLogs","params":["0xb59b945769d3f5360e8888b834216e01"]}
<< {"jsonrpc":"2.0","id":42,"result":[]}
>> {"jsonrpc":"2.0","id":43,"method":"eth_uninstallFilter","params":["0xb59b945769d3f5360e8888b834216e01"]}
<< {"jsonrpc":"2.0","id":43,"result":true}
>> {"jsonrpc":"2.0","id":44,"method":"eth_getFilterChanges","params":["0xb59b945769d3f5360e8888b834216e01"]}
<< {"jsonrpc":"2.0","id":44,"error":{"code":-32000,"message":"filter not found","data":{"reason":"filter-not-found"}}}
>> {"jsonrpc":"2.0","id":45,"method":"eth_getBalance","params":["0x70997970c51812dc3a010c7d01b50e0d17dc79c8","latest"]}
<< {"jsonrpc":"2.0","id":45,"result":"0x21e19e0c9bab2400001"}
>> {"jsonrpc":"2.0","id":46,"method":"eth_getCode","params":["0xf39fd6e51aad88f6f4ce6ab8827279cfffb92266","latest"]}
<< {"jsonrpc":"2.0","id":46,"result":"0x"}
>> {"jsonrpc":"2.0","id":47,"method":"eth_getStorageAt","params":["0xf39fd6e51aad88f6f4ce6ab8827279cfffb92266","0x0","latest"]}
<< {"jsonrpc":"2.0","id":47,"result":"0x0000000000000000000000000000000000000000000000000000000000000000"}
>> {"jsonrpc":"2.0","id":48,"method":"eth_call","params":[{"to":"0xf39fd6e51aad88f6f4ce6ab8827279cfffb92266"},"latest"]}
<< {"jsonrpc":"2.0","id":48,"result":"0x"}
>> {"jsonrpc":"2.0","id":49,"method":"eth_feeHistory","params":["0x1","latest",[50]]}
<< {"jsonrpc":"2.0","id":49,"result":{"baseFeePerGas":["0x342770c0","0x2da3adbb"],"gasUsedRatio":[0.00035],"baseFeePerBlobGas":["0x1","0x1"],"blobGasUsedRatio":[0.0],"oldestBlock":"0x1","reward":[["0x4190ab00"]]}}
>> {"jsonrpc":"2.0","id":50,"method":"eth_getLogs","params":[{}]}
<< {"jsonrpc":"2.0","id":50,"result":[]}
>> {"jsonrpc":"2.0","id":51,"method":"eth_getBlockTransactionCountByNumber","params":["0x1"]}
<< {"jsonrpc":"2.0","id":51,"result":"0x1"}

// An operator's orders.
>> {"jsonrpc":"2.0","id":52,"method":"admin_removeTransaction","params":["0xb0f709e16deb0f88fb17f7eba28bcbc9eb37ef7413dfc67dc1d79c67d2c8be47"]}
<< {"jsonrpc":"2.0","id":52,"result":{"removed":[{"hash":"0xb0f709e16deb0f88fb17f7eba28bcbc9eb37ef7413dfc67dc1d79c67d2c8be47","relayed":false}]}}
>> {"jsonrpc":"2.0","id":53,"method":"admin_removeSender","params":["0xf39fd6e51aad88f6f4ce6ab8827279cfffb92266"]}
<< {"jsonrpc":"2.0","id":53,"result":{"removed":[]}}
>> {"jsonrpc":"2.0","id":54,"method":"admin_setPriceLimit","params":["0x3b9aca00"]}
<< {"jsonrpc":"2.0","id":54,"result":{"removed":[]}}
