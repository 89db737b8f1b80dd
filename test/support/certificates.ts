import { execFileSync } from 'node:child_process'
import { X509Certificate } from 'node:crypto'
import { mkdtempSync, readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { tempFolder } from './cli.js'

const DAY = 24 * 60 * 60 * 1000
const stamp = (days) => `${new Date(Date.now() + days * DAY).toISOString().replace(/\D/g, '').slice(2, 14)}Z`

const opensslConfig = (extensions) => `
[ca]
default_ca = test
[test]
database = index
new_certs_dir = .
rand_serial = yes
default_md = sha256
policy = anything
preserve = yes
x509_extensions = extensions
[anything]
commonName = optional
organizationName = optional
[extensions]
${extensions.join('\n')}
`

function sign(parent, issuer, name, { days = 365, extensions, rsa = false }) {
  const folder = mkdtempSync(join(parent, 'certificate-'))
  const openssl = (words, ...args) =>
    execFileSync('openssl', [...words.split(' '), ...args], { cwd: folder, stdio: 'pipe' })
  writeFileSync(join(folder, 'index'), '')
  writeFileSync(join(folder, 'config'), opensslConfig(extensions))
  const newKey = rsa ? 'rsa:2048' : 'ec -pkeyopt ec_paramgen_curve:P-256'
  openssl(`req -new -newkey ${newKey} -nodes -keyout key.pem -out request -subj`, `/CN=${name}`)
  const signer = issuer ? ['-cert', issuer.cert, '-keyfile', issuer.key] : ['-selfsign', '-keyfile', 'key.pem']
  const dates = `-startdate ${stamp(Math.min(days, 0) - 1)} -enddate ${stamp(days)}`
  openssl(`ca -batch -notext -config config -in request -out cert.pem ${dates}`, ...signer)
  const [cert, key] = [join(folder, 'cert.pem'), join(folder, 'key.pem')]
  const pem = { cert: readFileSync(cert, 'utf8'), key: readFileSync(key, 'utf8') }
  const { serialNumber, fingerprint256 } = new X509Certificate(pem.cert)
  return { cert, key, pem, serialNumber, fingerprint256 }
}

/**
 * A CA made with `openssl`, whose files last until the test ends. It and each certificate that it issues have the paths
 * `cert` and `key`, their text in `pem`, `serialNumber` and `fingerprint256`. Negative `days` make an expired one.
 */
export function createAuthority(name = 'Test CA', issuer = undefined) {
  const folder = tempFolder()
  const extensions = ['basicConstraints = critical, CA:true', 'keyUsage = critical, keyCertSign, cRLSign']
  const authority = sign(folder, issuer, name, { extensions })
  return {
    ...authority,
    server: ({ names = 'DNS:localhost, IP:127.0.0.1, IP:::1', ...options } = {}) =>
      sign(folder, authority, 'hub', {
        extensions: [`subjectAltName = ${names}`, 'extendedKeyUsage = serverAuth'],
        ...options,
      }),
    /** The path of a new revocation list. */
    revoke(...certificates) {
      const cwd = mkdtempSync(join(folder, 'crl-'))
      writeFileSync(join(cwd, 'index'), '')
      writeFileSync(join(cwd, 'config'), opensslConfig([]))
      const signer = ['ca', '-config', 'config', '-cert', authority.cert, '-keyfile', authority.key]
      const openssl = (...args) => execFileSync('openssl', [...signer, ...args], { cwd, stdio: 'pipe' })
      for (const { cert } of certificates) openssl('-revoke', cert)
      openssl('-gencrl', '-crldays', '30', '-out', 'crl.pem')
      return join(cwd, 'crl.pem')
    },
    client: (commonName, options = {}) =>
      sign(folder, authority, commonName, { extensions: ['extendedKeyUsage = clientAuth'], ...options }),
  }
}

/** A CA, and the `certificate` section of a config for a broker on this machine that trusts it. */
export function serverCertificate(options = {}) {
  const authority = createAuthority()
  const server = authority.server(options)
  return { authority, server, certificate: { ca: authority.cert, cert: server.cert, key: server.key } }
}
