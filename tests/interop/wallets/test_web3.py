"""web3.py and eth-account, with their default settings."""

import asyncio
import json
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest
from eth_account import Account
from eth_account.signers.local import LocalAccount
from eth_typing import ABI, ChecksumAddress
from hexbytes import HexBytes
from web3 import AsyncWeb3, HTTPProvider, Web3, WebSocketProvider
from web3.exceptions import ContractLogicError
from web3.middleware import SignAndSendRawMiddlewareBuilder
from web3.types import TxReceipt, Wei

PATIENCE_SECONDS = 45
BYTES_PER_BLOB = 131_072


@dataclass
class Stack:
    """What `harness/serve.ts` says about the servers that it has started."""

    http: str
    ws: str
    keys: list[str]
    recipient: ChecksumAddress
    abi: ABI
    bytecode: str
    reason: str

    def unused_account(self) -> LocalAccount:
        account: LocalAccount = Account.from_key(self.keys.pop())
        return account


@contextmanager
def serve() -> Iterator[Stack]:
    command = ["node", str(Path(__file__).parents[1] / "dist/harness/serve.js")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as harness:
        assert harness.stdout
        line = harness.stdout.readline()
        assert line, "the servers did not start"
        yield Stack(**json.loads(line))
    assert harness.returncode == 0, "the servers did not stop cleanly"


@pytest.fixture(scope="module")
def stack() -> Iterator[Stack]:
    with serve() as stack:
        yield stack


@pytest.fixture
def w3(stack: Stack) -> Web3:
    """A client that signs for an account of its own."""
    account = stack.unused_account()
    w3 = Web3(HTTPProvider(stack.http))
    w3.middleware_onion.inject(SignAndSendRawMiddlewareBuilder.build(account), layer=0)
    w3.eth.default_account = account.address
    return w3


def transfer(w3: Web3, stack: Stack) -> HexBytes:
    return w3.eth.send_transaction({"to": stack.recipient, "value": Wei(1)})


def mined(w3: Web3, tx_hash: HexBytes) -> TxReceipt:
    receipt = w3.eth.wait_for_transaction_receipt(tx_hash, PATIENCE_SECONDS)
    assert receipt["status"] == 1
    return receipt


def test_sends_again_at_once_and_waits_for_the_receipts(w3: Web3, stack: Stack) -> None:
    hashes = [transfer(w3, stack), transfer(w3, stack)]
    assert [mined(w3, tx_hash)["gasUsed"] for tx_hash in hashes] == [21_000, 21_000]
    assert [w3.eth.get_transaction(tx_hash)["nonce"] for tx_hash in hashes] == [0, 1]


def test_deploys_a_contract_calls_it_and_reads_a_reverts_reason(w3: Web3, stack: Stack) -> None:
    deployment = w3.eth.contract(abi=stack.abi, bytecode=stack.bytecode).constructor().transact()
    address = mined(w3, deployment)["contractAddress"]
    assert address
    contract = w3.eth.contract(address, abi=stack.abi)

    receipt = mined(w3, contract.functions.set(42).transact())
    assert contract.functions.get().call() == 42
    events = contract.events.Stored().process_receipt(receipt)
    assert [event["args"] for event in events] == [{"by": w3.eth.default_account, "value": 42}]
    with pytest.raises(ContractLogicError, match=f"execution reverted: {stack.reason}"):
        contract.functions.set(0).call()


def test_watches_pending_transactions_over_both_transports(w3: Web3, stack: Stack) -> None:
    pending = w3.eth.filter("pending")

    async def send_and_hear_of_it() -> HexBytes:
        async with AsyncWeb3(WebSocketProvider(stack.ws)) as watcher:
            await watcher.eth.subscribe("newPendingTransactions")
            tx_hash = transfer(w3, stack)
            notice = await anext(watcher.socket.process_subscriptions())
            assert notice["result"] == tx_hash
            return tx_hash

    tx_hash = asyncio.run(asyncio.wait_for(send_and_hear_of_it(), PATIENCE_SECONDS))
    mined(w3, tx_hash)
    assert list[object](pending.get_new_entries()) == [tx_hash]


def test_sends_a_blob_transaction() -> None:
    with serve() as stack:
        w3 = Web3(HTTPProvider(stack.http))
        fee = Web3.to_wei(10, "gwei")
        signed = stack.unused_account().sign_transaction(
            {
                "type": 3,
                "chainId": w3.eth.chain_id,
                "nonce": 0,
                "to": stack.recipient,
                "gas": 21_000,
                "maxFeePerGas": fee,
                "maxPriorityFeePerGas": fee,
                "maxFeePerBlobGas": fee,
            },
            blobs=[b"\0a blob".ljust(BYTES_PER_BLOB, b"\0")],
        )
        tx_hash = w3.eth.send_raw_transaction(signed.raw_transaction)
        receipt = mined(w3, tx_hash)
        assert (receipt["type"], dict(receipt)["blobGasUsed"]) == (3, BYTES_PER_BLOB)
        assert len(w3.eth.get_transaction(tx_hash)["blobVersionedHashes"]) == 1
