import { createCipheriv, createDecipheriv, createHmac, randomBytes } from 'node:crypto';

// Stored format: `s`, the key's id, the nonce, the tag, then the ciphertext.
const SEALED = Buffer.from('s');
const KEY_ID_END = 1 + 6;
const NONCE_END = KEY_ID_END + 12;
const TAG_END = NONCE_END + 16;
const CIPHER = 'aes-256-gcm';

/** The command looks for these words, to give its own remedy. */
export const KEY_MISSING = 'sealed with a key that is not in encryptionKeys';

/** Takes base64 or base64url, with any whitespace that a secrets file left around it. */
export function isEncryptionKey(text: unknown): boolean {
  return typeof text === 'string' && /^[\w+/-]{43}=?$/.test(text.trim());
}

/** Seals results with the first key, bound to their record's id, and opens them with any key. */
export class Keyring {
  private readonly keys: readonly { id: Buffer; secret: Buffer }[];

  constructor(base64Keys: readonly string[] = []) {
    this.keys = base64Keys.map((text) => {
      const secret = Buffer.from(text.trim(), 'base64');
      const digest = createHmac('sha256', secret).update('key id').digest();
      return { id: digest.subarray(0, KEY_ID_END - 1), secret };
    });
  }

  seal(recordId: string, result: Buffer): Buffer {
    const key = this.keys[0];
    if (!key) return result;
    const nonce = randomBytes(NONCE_END - KEY_ID_END);
    const cipher = createCipheriv(CIPHER, key.secret, nonce).setAAD(Buffer.from(recordId));
    const ciphertext = [cipher.update(result), cipher.final()];
    return Buffer.concat([SEALED, key.id, nonce, cipher.getAuthTag(), ...ciphertext]);
  }

  /** A result from before encryption was turned on passes unchanged. */
  open(recordId: string, stored: Buffer): Buffer {
    if (stored[0] !== SEALED[0]) return stored;
    const key = this.keys.find(({ id }) => id.equals(stored.subarray(1, KEY_ID_END)));
    if (!key) throw new Error(`Its result is ${KEY_MISSING}. Add that key.`);
    try {
      const nonce = stored.subarray(KEY_ID_END, NONCE_END);
      const decipher = createDecipheriv(CIPHER, key.secret, nonce, { authTagLength: 16 })
        .setAAD(Buffer.from(recordId))
        .setAuthTag(stored.subarray(NONCE_END, TAG_END));
      return Buffer.concat([decipher.update(stored.subarray(TAG_END)), decipher.final()]);
    } catch (cause) {
      throw new Error('Its sealed result was changed, or belongs to another record.', { cause });
    }
  }
}
