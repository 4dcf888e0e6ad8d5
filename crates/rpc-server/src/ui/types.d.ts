// The parts of the API that the page reads. rpc-spec/openrpc.json has them whole. Quantities are hex.

import type { Part } from "./dom.js";

export interface Delivery {
  upstream: string;
  outcome: "accepted" | "refused" | "unreachable";
  error?: string;
  timestamp: string;
}

export interface TxState {
  hash: string;
  from: string;
  nonce: string;
  state: "queued" | "pending" | "mined" | "replaced" | "dropped";
  reason?: string;
  replacedBy?: string;
  blockNumber?: string;
  receivedAt?: string;
  minedAt?: string;
  success?: boolean;
  nonceUsedBy?: string;
  reference?: string;
  cancelled?: boolean;
}

export interface TxStatus extends TxState {
  final: boolean;
  to?: string;
  confirmations?: string;
  deliveries: Delivery[];
}

export interface Transaction {
  hash: string;
  from: string;
  to: string | null;
  nonce: string;
  value: string;
  gas: string;
  gasPrice: string;
  maxFeePerGas?: string;
  maxPriorityFeePerGas?: string;
  maxFeePerBlobGas?: string;
  blockNumber: string | null;
}

export interface Pooled {
  state: "queued" | "pending";
  reason: string | null;
  receivedAt: string | null;
  transaction: Transaction;
}

export interface Query {
  from?: string[];
  to?: string[];
  states?: string[];
  minFeeCap?: string;
  maxFeeCap?: string;
  cursor?: string | null;
}

export interface Obstacle {
  reason: string;
  nonce: string;
  hash?: string;
  message: string;
}

export interface Account {
  address: string;
  nonce: string;
  pendingNonce: string;
  pending: string;
  queued: string;
  balance: string;
  pooledCost: string;
  baseFee: string;
  gaps: { from: string; to: string }[];
  blocker: Obstacle | null;
  obstacles: Obstacle[];
  replacement: { nonce: string; minFeeCap: string; minTip: string; minBlobFeeCap?: string } | null;
  suggested: {
    nonce: string;
    maxFeePerGas: string;
    maxPriorityFeePerGas: string;
    maxFeePerBlobGas?: string;
  } | null;
}

export interface StuckAccount extends Account {
  receivedAt: string;
}

export interface Upstream {
  upstream: string;
  up: boolean;
  blockNumber: string | null;
  error: string | null;
}

export interface Health {
  cause: string | null;
  chainId: string;
  fork: string;
  blockNumber: string;
  baseFee: string;
  pending: string;
  queued: string;
  senders: string;
  upstreams: Upstream[];
  catchingUp: { startingBlock: string; highestBlock: string } | null;
}

export interface Overview {
  sizes: { pending: string[]; queued: string[] };
  feeCaps: { from: string; count: string }[];
  stuckAccounts: string;
  events: TxState[];
}

export interface Receipt {
  blockNumber: string;
  status?: string;
  gasUsed: string;
  effectiveGasPrice?: string;
}

export interface Block {
  number: string;
  timestamp: string;
  baseFeePerGas?: string;
}

/** Each method's parameters and result. */
export interface Methods {
  txpool_health(): Health;
  txpool_overview(): Overview;
  txpool_query(query: Query & { details: true; limit: number }): {
    transactions: Pooled[];
    next: string | null;
  };
  txpool_stuck(query: { cursor?: string | null; limit: number }): {
    accounts: StuckAccount[];
    next: string | null;
  };
  txpool_accountStatus(address: string): Account;
  txpool_transactionStatus(hash: string): TxStatus | null;
  txpool_nonceStatus(address: string, nonce: string): TxStatus[];
  eth_getTransactionByHash(hash: string): Transaction | null;
  eth_getTransactionReceipt(hash: string): Receipt | null;
  eth_getBlockByNumber(block: string, full: false): Block | null;
}

/** What a URL shows. */
export interface View {
  title: string;
  /** Reads what is true now, and gives the sections that show it. */
  load(): Promise<Part[]>;
}
