import { type Address, BaseError, type Hash, type Hex, type LocalAccount } from "viem";
import { type PublicClient, RpcRequestError } from "viem";

type Terms = { raw: Hex; reference: string; replace: boolean; bumps: Hex[] };
type Send = { Method: "txpool_send"; Parameters: [Terms]; ReturnType: Hash };
type Payout = { id: string; to: Address; value: bigint };

/** Pays once, however often and from however many workers it is called. After an error, call again. */
export async function pay(client: PublicClient, account: LocalAccount, { id, to, value }: Payout) {
  const [chainId, fees] = await Promise.all([client.getChainId(), client.estimateFeesPerGas()]);
  const gas = await client.estimateGas({ account: account.address, to, value });
  let nonce = await client.getTransactionCount({ address: account.address, blockTag: "pending" });
  const sign = (times: bigint) => {
    const maxFeePerGas = times * (fees.maxFeePerGas + 1n);
    const maxPriorityFeePerGas = times * (fees.maxPriorityFeePerGas + 1n);
    const payment = { chainId, nonce, gas, to, value };
    return account.signTransaction({ ...payment, maxFeePerGas, maxPriorityFeePerGas });
  };
  for (;;) {
    const [raw, ...bumps] = await Promise.all([sign(1n), sign(2n), sign(4n)]);
    const terms = { raw, bumps, reference: id, replace: false };
    try {
      return await client.request<Send>({ method: "txpool_send", params: [terms] });
    } catch (error) {
      const cause = error instanceof BaseError && error.walk((it) => it instanceof RpcRequestError);
      const data = cause instanceof RpcRequestError ? cause.data : undefined;
      if (!(data instanceof Object && "nextNonce" in data)) throw error;
      nonce = Number(data.nextNonce); // Another worker has taken ours.
    }
  }
}
