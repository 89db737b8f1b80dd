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

export interface AccessConfig extends RealmConfig {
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
