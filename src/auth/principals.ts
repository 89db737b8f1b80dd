// The part of the config that decides access. It is declared here so that `auth` does not depend on `config`.

/** One filter of a `permit` or `deny` list. */
export interface PermitRule {
  action: 'pub' | 'sub'
  effect: 'permit' | 'deny'
  filter: string
  line?: number
}

export interface PrincipalConfig {
  username: string
  password?: string
  serialnumber?: string
  fingerprint?: string
  clientId?: string
  from: string[]
  permissions: PermitRule[]
  line?: number
}

/** The rules for clients that are not principals. */
export interface GroupConfig {
  permissions: PermitRule[]
  from: string[]
}

/** Who may log in at some listeners. The top level of the config is the realm of those that name none. */
export interface RealmConfig {
  principals: PrincipalConfig[]
  anonymous?: GroupConfig
  /** For a user name that a listener vouches for, and that no principal has. */
  others?: GroupConfig
}

/** The `access` key: how strictly clients are held to their permits. */
export interface AccessOptions {
  widerFilter: 'refuse' | 'accept'
  deniedWill: 'refuse' | 'drop'
  ownedClientId: 'refuse' | 'take-over'
  bridgeState: 'own' | 'by-permit'
}

export interface RoleConfig {
  permissions: PermitRule[]
}

export const JWT_ALGORITHMS = [
  ...(['HS256', 'HS384', 'HS512', 'RS256', 'RS384', 'RS512', 'PS256', 'PS384', 'PS512'] as const),
  ...(['ES256', 'ES384', 'ES512', 'EdDSA', 'Ed25519'] as const),
] as const

/** It has exactly one of `secret`, `key` and `jwks`. */
export interface JwtConfig {
  secret?: string
  /** The path of a file, and the key that it held when the config was read, as PEM. */
  key?: string
  publicKey?: string
  jwks?: string
  algorithms: string[]
  issuer?: string
  audience?: string
  role: string
}

export interface AccessConfig extends RealmConfig {
  roles?: Record<string, RoleConfig>
  jwt?: JwtConfig
  realms?: Record<string, RealmConfig>
  access?: AccessOptions
  plugins: { name: string }[]
}

/** How clients log in at one listener. */
export interface LoginRules {
  realm?: string
  /** Where the user name comes from. Unset: a password, or a certificate that names a principal. */
  login?: 'password' | 'cn' | 'subject' | 'unchecked'
  anonymous?: boolean
  usernameAsClientId?: boolean
}
